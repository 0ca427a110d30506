"""What the Trainer shows. Each panel turns the plain loop into HTML, and changes nothing."""
