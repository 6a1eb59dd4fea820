"""Ways to label an image: clicks and annotation files."""
