"""Says why a lookup missed: how its key's parts differ from those of the nearest stored entry."""

#: How the cause starts where no entry could serve.
UNCACHED = "cannot be cached, because "
