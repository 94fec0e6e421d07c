"""What is certified: classes, masks, intervals, sets of classes, and distances of samples."""
