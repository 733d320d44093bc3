"""The image operations, one in each file.

`base` declares what an operation must state. `dali_tools`, `colour_changes` and
`policy` hold what several of them share.
"""
