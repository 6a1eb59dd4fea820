# A point prompt: on the part if positive, and outside it otherwise.

string part
float32 x  # pixels from the left
float32 y  # pixels from the top
bool positive true
