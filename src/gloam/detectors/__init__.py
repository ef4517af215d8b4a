"""What finds objects in pictures: the protocol, and each kind of model behind it."""
