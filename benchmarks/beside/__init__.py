"""diffsweep beside another trainer, which here is a plain loop: watching its runs, and sweeping its command."""
