"""What a task will cost, said before it runs: a plan, its price, and a correction from past tasks."""
