# The second would silently be lost.
# exit: 2
# shows: second document
name: a
---
name: b
