"""The shuffled flow: the provider keeps its rows, obliviously shuffled, and the cloud only their tags."""
