"""The methods. They know only arrays, and touch no file, process or plot."""
