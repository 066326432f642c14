"""The linear workload: 28 daily doses of sunitinib, parent and metabolite at eight times."""
