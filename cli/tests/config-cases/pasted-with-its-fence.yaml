# As copied from a wiki.
# exit: 2
# shows: backticks
```yaml
name: demo
```
