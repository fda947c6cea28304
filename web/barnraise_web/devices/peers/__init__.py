"""What the site does for links between devices: it introduces them, and knows who has what."""
