"""Running a trained model on images, and scoring what it says."""
