"""Small levels of deformable attention by matmuls over all their pixels, with no indirect DMA."""
