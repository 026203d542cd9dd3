"""Who is at risk when, and which events are modelled."""
