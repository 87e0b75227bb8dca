"""What pytest loads in every run."""
