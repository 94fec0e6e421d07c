"""The zoo: one family of models a file, and the parts that several share."""
