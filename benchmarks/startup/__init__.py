"""Fresh processes: importing, and fitting beside nlmixr2."""
