def news_of(source):
    """The text of a source's new notices."""
    return [notice.text for notice in source.news()]
