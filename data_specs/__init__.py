"""What the data is: table schemas, the study file and the source formats."""
