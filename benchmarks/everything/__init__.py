"""Every job that a user waits for, through Python and the command line, in fresh processes."""
