"""What a snapshot of OpenAlex's works holds."""

FILTERS = ("type", "language", "domain", "field", "subfield", "topic")  # the keys of `where`
ATTRIBUTES = ("authors", "institutions", "country", "field", "subfield", "type")  # read only if one is named
DELETED_WORK = 4285719527  # stands for any deleted work, in millions of reference lists
