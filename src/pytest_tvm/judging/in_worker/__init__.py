"""The part of judging that runs TVM and the references, and so runs in a worker."""
