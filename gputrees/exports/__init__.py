"""A fitted model as another library's object. What a target cannot express exactly is refused."""
