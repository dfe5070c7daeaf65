"""What the proxy costs to run: `make bench`. Linux only, as it reads /proc and pins processes to cores."""
