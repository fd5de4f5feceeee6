"""All that reaches past Flower's public interface at a site. It is written against 1.39."""
