"""From a graph to running code: lowering, passes, schedule, memory plan, source, runner."""
