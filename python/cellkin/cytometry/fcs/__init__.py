"""Decoder of FCS 2.0 to 3.2 list-mode files, including Beckman Coulter's LMD files."""
