"""OpenTelemetry spans, and LangChain's callbacks for plain tools."""
