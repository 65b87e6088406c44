"""What builds the site. It is not shipped."""
