"""Has a teacher write and label cases for any frameworks.

`recipe` has the steps from top to bottom. `wording` holds what the teacher is asked and reads its replies,
`teacher` runs that as cached jobs, and `quality` reports on the result.
"""
