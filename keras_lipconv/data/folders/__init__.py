"""The files below a folder, with the labels and splits that names and tables give them."""
