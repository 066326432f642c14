"""A 1,000-replicate VPC: its time against nlmixr2, and its memory."""
