"""The one loop that runs every sampler, and all that it needs beside the sampler's own parts."""
