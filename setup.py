"""All else is in pyproject.toml. This gets `rankbind.pth` into editable installs too."""

import setuptools


class Distribution(setuptools.Distribution):
    # setuptools asks by the first name whether an editable wheel has data files.
    has_data = setuptools.Distribution.has_data_files


setuptools.setup(distclass=Distribution)
