# Start Daphnis in this folder, with a python3 on the path that has the daphnis package.
jobs:
  count-words:
    description: Counts the words in Python's standard library, or in the folder given as the parameter
    shards: 4
    stall_timeout: 30s
    handler: {worker: python3 wordcount.py, name: count-words}
