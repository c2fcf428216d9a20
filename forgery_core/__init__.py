"""What every task shares: images, layers, scores, weight files and the train loop."""
