"""Write a bundle, at one mix, in another program's format."""
