"""The preprocessing that a user gives as `transform=`: running it, and measuring what it does."""
