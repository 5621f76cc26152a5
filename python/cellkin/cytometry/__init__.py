"""Flow cytometry data: FCS files, compensation, transforms, gates and sample sheets."""
