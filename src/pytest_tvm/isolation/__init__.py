"""Running jobs in other processes, and sharing the machine between them."""
