"""Image files through the resize kernel. Pillow and tifffile decode and encode them."""
