"""Assignment of the cells of a pooled sample to clones, by their integrations."""
