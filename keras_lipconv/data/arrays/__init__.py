"""What the axes and values of an array mean: images, or rows, sequences and volumes."""
