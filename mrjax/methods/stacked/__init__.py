"""Tables of one length, stacked along a leading axis, which stay on the device while they are fitted."""
