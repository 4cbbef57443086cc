<?xml version='1.0' encoding='UTF-8'?>
<quiz>
  <question type="category">
    <category>
      <text>$course$/top/The 1-1 network</text>
    </category>
  </question>
  <question type="cloze">
    <name>
      <text>s001</text>
    </name>
    <questiontext format="html">
      <text>&lt;p&gt;The network takes one input through one layer to one output. Each box is worth one mark. Round to 3 decimals where a number has more. You may carry the rounded numbers forward, or keep full precision.&lt;/p&gt;
&lt;p&gt;It computes&lt;/p&gt;
&lt;p&gt;\[z^{[1]} = W^{[1]} x + b^{[1]}\qquad a^{[1]} = \sigma\bigl(z^{[1]}\bigr)\]&lt;/p&gt;
&lt;p&gt;where&lt;/p&gt;
&lt;p&gt;\[\sigma(z) = \frac{1}{1 + e^{-z}}\]&lt;/p&gt;
&lt;p&gt;The parameters are&lt;/p&gt;
&lt;p&gt;\[W^{[1]} = 1\qquad b^{[1]} = -2\]&lt;/p&gt;
&lt;h4&gt;1. Forward pass&lt;/h4&gt;
&lt;p&gt;Work through the network, layer by layer. Use these numbers:&lt;/p&gt;
&lt;p&gt;\[x = 3\]&lt;/p&gt;
&lt;table&gt;
&lt;tr&gt;&lt;td&gt;\(z^{[1]}_{1}\)&lt;/td&gt;&lt;td&gt;{1:NUMERICAL:=1:0.000502}&lt;/td&gt;&lt;/tr&gt;
&lt;tr&gt;&lt;td&gt;\(a^{[1]}_{1}\)&lt;/td&gt;&lt;td&gt;{1:NUMERICAL:=0.731059:0.001002}&lt;/td&gt;&lt;/tr&gt;
&lt;/table&gt;</text>
    </questiontext>
    <generalfeedback format="html">
      <text />
    </generalfeedback>
  </question>
</quiz>
