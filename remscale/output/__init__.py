"""What a study gives to people and to other programs: summaries, tables, figures and the report."""
