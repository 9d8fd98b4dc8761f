"""The files that commands write: which may be replaced, and how an interrupted run goes on."""
