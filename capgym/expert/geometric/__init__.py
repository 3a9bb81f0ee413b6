"""Steps that are searched for on the things' true shapes: for goals about places and joints of any form."""
