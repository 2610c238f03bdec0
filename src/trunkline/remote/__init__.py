"""A client of a namespace, Trunkline's or Azure's."""
