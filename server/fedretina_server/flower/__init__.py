"""All that reaches past Flower's public interface at the coordinator, written against 1.39."""
