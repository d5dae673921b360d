"""From run folders to a comparison with confidence intervals. Nothing here imports torch."""
