"""TORRENT and CRR: hard thresholding of the residuals."""
