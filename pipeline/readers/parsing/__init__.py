"""From a file, as people save it, to a table of typed cells in which every line is accounted for."""
